"""The compiled code of the explanations."""
