"""The verbs: Store, Session, Reply and the small objects on them."""
