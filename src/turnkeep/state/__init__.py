"""What a session and a store remember besides messages, as small objects on three mechanisms.

Notes in the log hold what follows the branch, records hold what a rewind leaves alone, and one table
holds usage.
"""
