"""Daily totals of usage, by caller, client program and model.

They are kept in the store's logs, so they need no table or right of their own, and a release that
doesn't know them leaves them alone. A day has a fixed number of sheets, and a caller's rows are all
on one of them. A sheet is the head of a log that has no entries.

    rows.py     what a row counts, and the bounds on rows
    sheets.py   reading and changing sheets in the store
"""
