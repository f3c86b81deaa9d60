"""Models, tokenizers and adapter folders, and the devices and processes that they run on."""
