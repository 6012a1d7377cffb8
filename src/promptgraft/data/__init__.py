"""From files to `Example`s.

`loading.py` leads: `readers/` turns a file into `Record`s, `fields/` turns those into `RawRow`s,
and `answer_format.py` settles their answers.
"""
