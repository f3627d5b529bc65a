"""The `deepseek-asgi` command. The library never imports it."""

from pathlib import Path
from typing import Any

import click

from deepseek_asgi.cli import configuration, options, server, usage
from deepseek_asgi.repairs.profiles import CONTEXT_TOKENS, FLASH


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="deepseek-asgi")
def main() -> None:
    """An OpenAI API that DeepSeek answers.

    \b
    Examples:
      deepseek-asgi serve --offline --inspect
      DEEPSEEK_API_KEY=sk-... deepseek-asgi serve
      deepseek-asgi launch claude
      deepseek-asgi usage
      deepseek-asgi doctor
    """


main.add_command(usage.command)


@main.command()
@click.option("--host", help="The address to listen on. Default: 127.0.0.1.")
@click.option("--port", type=int, help="The port, or 0 for any free one. Default: 8000.")
@click.option("--workers", type=int, help="How many processes serve. Default: 1.")
@options.store
@click.option("--backend", metavar="chat|prompt", help="prompt is for models that take one string.")
@options.profile
@options.switch("--responses-via-chat", "Serve /responses from an upstream that has only chat.")
@options.config
@click.option(
    "--allow-origin",
    "allowed_origins",
    multiple=True,
    metavar="ORIGIN",
    help="Let this site's pages call the gateway, and answer CORS for it. May be repeated.",
)
@click.option("--before", metavar="MODULE:FUNCTION", help="A hook that is called before each turn.")
@click.option("--after", metavar="MODULE:FUNCTION", help="A hook that is called with each answer.")
@options.switch("--own-keys", "Have each caller send their own DeepSeek key.")
@options.switch("--allow-anyone", "Ask for no key, even on an address that others can reach.")
@options.offline
@click.option("--record", metavar="DIR", help="Save each upstream answer as a file here.")
@click.option("--replay", metavar="DIR", help="Answer from such files, with no network and no key.")
@options.inspect
@click.option("--log-format", metavar="text|json", help="The form of each request's line.")
def serve(config: Path | None, allowed_origins: tuple[str, ...], **flags: Any) -> None:
    """Run the gateway.

    \b
    It reads these variables, from the environment or from ./.env:
      DEEPSEEK_API_KEY      your DeepSeek key
      DEEPSEEK_BASE_URL     another upstream than https://api.deepseek.com
      DEEPSEEK_ASGI_KEYS    name:key,name:key for callers; without it, only this machine may call
      DEEPSEEK_ASGI_<NAME>  any setting in docs/configuration.md

    Flags outrank the environment, which outranks .env, then --config, and last comes
    deepseek-asgi/config.toml in your config folder (~/.config on Linux).

    \b
    Examples:
      deepseek-asgi serve --inspect
      deepseek-asgi serve --record tapes        (and later: --replay tapes)
      DEEPSEEK_ASGI_KEYS=web:s3cret deepseek-asgi serve --host 0.0.0.0 --store redis://localhost
      DEEPSEEK_BASE_URL=http://127.0.0.1:8081 deepseek-asgi serve --profile generic
    """
    with options.one_sentence_errors():
        loaded = configuration.load({**flags, "allowed_origins": allowed_origins or None}, config)
        server.serve(loaded, configuration.files_read(config))


@main.command("launch", cls=options.WrapperCommand)
@click.argument("tool", type=click.Choice(["claude", "codex", "opencode", "aider"]))
@click.argument("arguments", nargs=-1, metavar="[-- ARGS]")
@click.option("--model", default=FLASH, show_default=True, help="The model that the tool uses.")
@click.option(
    "--context",
    type=click.IntRange(min=4096),
    default=CONTEXT_TOKENS,
    show_default=True,
    metavar="TOKENS",
    help="The context size to tell the tool, for a smaller model or to have it compact sooner.",
)
@click.option("--print", "only_print", is_flag=True, help="Print the set-up, for use with `serve`.")
@click.option("--port", type=int, help="Default: any free one, or with --print that of `serve`.")
@options.config
@options.store
@options.offline
@options.inspect
def launch_tool(
    tool: str,
    arguments: tuple[str, ...],
    model: str,
    context: int,
    only_print: bool,
    config: Path | None,
    **flags: Any,
) -> None:
    """Run a coding agent on a gateway of its own, and print what the run cost.

    What follows -- goes to the tool, and the exit status is the tool's. The settings are those of
    `serve`, but ./.env can supply only a missing DEEPSEEK_API_KEY. The tool's own files are not
    changed, and it is not given your DeepSeek key.

    \b
    Examples:
      deepseek-asgi launch claude
      deepseek-asgi launch codex --model deepseek-v4-pro -- exec "Fix the failing test"
      deepseek-asgi launch aider --print
    """
    from deepseek_asgi.cli.launch import Choices, print_setup, run

    choices = Choices(tool, arguments, model, context, flags, config)
    with options.one_sentence_errors():
        if only_print:
            print_setup(choices)
        else:
            raise SystemExit(run(choices))


@main.command()
@options.config
@options.store
@options.profile
@click.option("--probe", is_flag=True, help="Also try each difference that the repairs assume.")
@click.option("--model", default=FLASH, show_default=True, help="The model to probe.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
def doctor(config: Path | None, probe: bool, model: str, as_json: bool, **flags: Any) -> None:
    """Check the settings, store, connection, key, balance and model list.

    The exit status is 1 if a check fails. Only --probe costs tokens.

    \b
    Examples:
      deepseek-asgi doctor --config sidecar.toml
      deepseek-asgi doctor --probe --json > differences.json
    """
    from deepseek_asgi.cli import checkup

    is_healthy = checkup.run(flags, config, probe_model=model if probe else None, as_json=as_json)
    raise SystemExit(not is_healthy)
