"""The learning rules other than back-propagation."""
