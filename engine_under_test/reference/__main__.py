"""Starts the server. The engine runs on the main thread, so a fault in it ends the process."""

import gc
import sys
from argparse import ArgumentParser
from threading import Thread

from . import __version__
from .arguments import EngineArgs
from .errors import StartError


def main() -> None:
    parser = ArgumentParser(prog="reference", description="Serve a Llama model over OpenAI's API.")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free port")
    parser.add_argument("--version", action="version", version=__version__)
    flags = vars(EngineArgs.add_cli_args(parser).parse_args())
    host, port = flags.pop("host"), flags.pop("port")
    try:
        serve(EngineArgs(**flags), host, port)
    except StartError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: the engine needs {error.name}. Install it with: pip install {error.name}")
    except KeyboardInterrupt:
        sys.exit(130)


def serve(args: EngineArgs, host: str, port: int) -> None:
    # Importing torch makes many objects that never die. Scanning them slows the start, then stalls steps.
    gc.disable()
    from .engine import Engine
    from .server import Server

    engine = Engine(args)
    server = Server(engine, host, port)
    gc.freeze()
    gc.enable()
    Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
    print(f"Serving {args.model} ({engine.model.device}, {engine.model.dtype}) at {url}", flush=True)
    engine.run_forever()


if __name__ == "__main__":
    main()
