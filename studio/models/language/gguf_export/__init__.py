"""Writes a merged chat model as a GGUF file for llama.cpp, Ollama and LM Studio, and proves it by reading it back."""
