"""The objects that a program holds: Store, Session, SessionReader, Control and SessionLog."""
