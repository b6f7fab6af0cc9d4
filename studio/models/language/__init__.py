"""Causal language models from transformers: their templates, packed batches, answers and exports."""
