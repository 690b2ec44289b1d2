"""The memory fields, for `req_or_consumed`."""

MAXRSS = "MaxRSS"
REQMEM = "ReqMem"
