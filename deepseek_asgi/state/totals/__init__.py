"""Daily totals of usage, by caller, client program and model.

They are kept in the store's logs, so they need no table or right of their own, and a release that
doesn't know them leaves them alone. A day's rows are sharded by caller into a fixed number of
sheets, so that writers seldom conflict. A sheet is the head of a log that has no entries.

    rows.py     what a row counts, and the bounds on rows
    sheets.py   reading and changing sheets in the store
"""
