"""The compiled code of Deep Woods."""
