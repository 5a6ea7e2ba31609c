"""Real llama.cpp history, tracked end to end."""
