"""Runs the manual's examples, one test a page, in an empty folder with the simulator as DeepSeek.

Blocks
- `python` blocks run in order as one program, and may use `await` at the top level.
- `sh` blocks that mention `deepseek-asgi` or `curl` run command by command, and each must exit
  with 0. Only those two programs are on the PATH, and `pip` and `make` commands are passed over.
  An `export` lasts for the rest of the page, and `deepseek-asgi serve` until the next one starts.
- A `toml` block must load as a config file. `--config NAME` gets the latest, if NAME is no file.
- A block whose first line is a file's name, as in `# hooks.py`, is also saved as that file.
  A `# test_*.py` block is run by pytest instead.
- A block after a line that ends in "prints:" must match the standard output of the last block
  that ran. `...` matches anything, and runs of white space count as one space.
- A block after `<!-- not run: the reason -->` is left out.

Addresses
- `127.0.0.1:8000` stands for a real gateway: the page's `app`, if an earlier block has made one,
  or else its latest `deepseek-asgi serve`, or else a default gateway that takes any key.
- `https://api.deepseek.com` stands for the simulator.
- Any other URL, except at example.com, fails the page until its set-up calls `page.replace`.
  So no example reaches a server that the test didn't start.

What the reader needn't see goes in `pages/<page>.py`, as in `pages/prompt_backend.py`,
`pages/readme.py` or `pages/examples_tenants.py`. Both functions are optional. Each takes `page`
(a `runner.Session`) and any other fixtures by name:

    def setup(page, upstream, redis):
        upstream.script("Paris.")
        page.replace("redis://localhost", redis.url)
        page.names["find_user"] = lambda token: "ada"
        page.before("responses.cancel", redis.fill)

    def check(page, upstream):
        assert upstream.requests[0].body["model"] == page.names["reply"].model
"""
