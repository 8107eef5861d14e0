"""What belongs to the process and the machine: its environment, threads, files and waits."""
