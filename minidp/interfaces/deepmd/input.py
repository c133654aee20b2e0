def is_deepmd_input(s): return False
translate_input=None
