"""The experiments of Yang and Weng, arXiv 2508.07713."""
