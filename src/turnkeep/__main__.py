from turnkeep.cli import main

main()
