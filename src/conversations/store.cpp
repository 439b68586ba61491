// Conversations in RAM and on disk.
