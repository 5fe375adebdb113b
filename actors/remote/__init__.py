"""Workers on other machines join the cluster over one TCP port, encrypted with CURVE.

    reader, store ◀─ ipc ─▶ gateway ◀══ tcp ══▶ tunnel ◀─ ipc ─▶ an ordinary worker process

A program becomes a worker by calling `tunnel.join`. The supervisor manages them with `pool.RemoteWorkerPool`.
"""
