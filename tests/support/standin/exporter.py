"""A stand-in dcgm-exporter: `exporter.py UUID...` serves on a free loopback port, and prints it.

GPU n has an SM activity of (n + 1) / 10. The path /hang never answers.
"""

import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

VALUES = {"PROF_SM_UTIL_RATIO": 0.1, "PROF_PIPE_TENSOR_ACTIVE": 0.05, "PROF_DRAM_ACTIVE": 0.02}
VALUES |= {"DEV_POWER_USAGE": 11, "DEV_TOTAL_ENERGY_CONSUMPTION": 5}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(3600 if self.path == "/hang" else 0)
        self.send_response(200)
        self.end_headers()
        for name, value in VALUES.items():
            self.wfile.write(f"# TYPE DCGM_FI_{name} gauge\n".encode())
            for n, uuid in enumerate(sys.argv[1:]):
                labels = f'gpu="{n + 4}", UUID="{uuid}",modelName="Simulated {{A100}}"'
                self.wfile.write(f"DCGM_FI_{name}{{{labels}}} {value * (n + 1):f}\n".encode())

    def log_message(self, *_):
        """The port must stay the only output."""


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
