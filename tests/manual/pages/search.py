from tests.search.searching import Search, judge


def setup(upstream):
    upstream.judge, upstream.answer = judge, Search()
