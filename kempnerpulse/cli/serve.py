"""`kpulse serve`: the web application, for one user on this machine."""

from __future__ import annotations

import socket
from contextlib import suppress

import click

from kempnerpulse.archive.store.paths import Store

from .options import chosen, current_settings, site_options, warn


@click.command("serve")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: any that is free.")
@site_options
def command(port: int) -> None:
    """Show your jobs and the cluster in a browser."""
    # Imported here, so that `kpulse --help` does not wait for Flask.
    from kempnerpulse.views.web.app import create_app
    from kempnerpulse.views.web.server import BehindToken, listen

    Store(current_settings().store_path).require()
    guarded = BehindToken(create_app(chosen("config"), chosen("store")))
    with listen(guarded, port) as server, suppress(KeyboardInterrupt):
        port = server.server_port
        warn("Open this address, and keep it secret. Ctrl-C stops the server.")
        click.echo(f"http://127.0.0.1:{port}/{guarded.token}/")
        warn(
            f"On another machine, first run: ssh -NL {port}:127.0.0.1:{port} {socket.gethostname()}"
        )
        server.serve_forever()
