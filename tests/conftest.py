import gc

# Tracing makes millions of objects that stay alive in caches, and which the collector would scan again and again.
gc.set_threshold(200_000, 20, 100)
