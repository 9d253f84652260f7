"""On the path of the children of a test that runs on an encrypted store."""

from tests.support.encryption import give_key_by_default

give_key_by_default(setattr)
