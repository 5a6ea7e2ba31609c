"""What people ask the tracker to do: write notes, steer the queue, pause runners."""
