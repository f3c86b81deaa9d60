"""What any server needs in order to take constraints from clients that it does not trust."""
