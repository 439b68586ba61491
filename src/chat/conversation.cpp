// Conversations as the APIs share them.
