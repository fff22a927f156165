"""What owns the C loader, the processes and the devices."""
