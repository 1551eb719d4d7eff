"""The compiled code of influence trees."""
