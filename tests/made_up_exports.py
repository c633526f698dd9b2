"""Small SQLite exports of Nsight Systems for tests. The tables have the names and columns of schema 3.20."""

import sqlite3
from collections import defaultdict
from contextlib import closing

START = 1_800_000_000_123_456_789
UUIDS = ["11111111-0000-0000-0000-000000000000", "22222222-0000-0000-0000-000000000000"]
KERNELS, CALLS, NVTX = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME", "NVTX_EVENTS"


def global_id(pid, tid=0, machine=1):
    return machine << 48 | pid << 24 | tid


class NsightExport:
    def __init__(self):
        self.tables, self._strings = defaultdict(list), {}
        self.add("TARGET_INFO_SESSION_START_TIME", utcEpochNs=START)
        self.add("ANALYSIS_DETAILS", duration=10**9)
        for id, uuid in enumerate(UUIDS):
            self.add("TARGET_INFO_GPU", id=id, name=f"GPU model {id}", uuid=uuid)

    def add(self, table, **row):
        self.tables[table].append(row)

    def string(self, text):
        return self._strings.setdefault(text, len(self._strings))

    def call(self, name, start, end, correlation, pid=100, tid=100, **more):
        row = {"eventClass": 0, "globalTid": global_id(pid, tid), "nameId": self.string(name), "returnValue": 0}
        self.add(CALLS, start=start, end=end, correlationId=correlation, **row | more)

    def on_stream(self, table, start, end, correlation, pid=100, **more):
        row = {"deviceId": 0, "contextId": 1, "streamId": 7, "correlationId": correlation, "globalPid": global_id(pid)}
        self.add(f"CUPTI_ACTIVITY_KIND_{table}", start=start, end=end, **row | more)

    def kernel(self, start, end, correlation, name="gemm", pid=100, **more):
        row = dict.fromkeys(("demangledName", "shortName", "mangledName"), self.string(name)) | {"graphNodeId": None}
        row |= {"gridX": 2, "gridY": 3, "gridZ": 4, "blockX": 128, "blockY": 1, "blockZ": 1, "registersPerThread": 32}
        self.on_stream(
            "KERNEL", start, end, correlation, pid, staticSharedMemory=16, dynamicSharedMemory=64, **row | more
        )

    def launch(self, correlation, start, length, name="gemm", pid=100, tid=100):
        """A call, and the kernel that starts 10 ns after it."""
        self.call("cudaLaunchKernel_v7000", start - 10, start - 5, correlation, pid, tid)
        self.kernel(start, start + length, correlation, name, pid)

    def range(self, text, start, end, pid=100, tid=100, **more):
        row = {"eventType": 59, "text": text, "globalTid": global_id(pid, tid), "textId": None, "domainId": 0}
        self.add(NVTX, start=start, end=end, **row | more)

    def write(self, path, without=()):
        """`without` names tables and columns to leave out."""
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT NOT NULL)")
            connection.executemany("INSERT INTO StringIds VALUES (?, ?)", enumerate(self._strings))
            for table, rows in self.tables.items():
                if table not in without:
                    columns = [name for name in {name: 0 for row in rows for name in row} if name not in without]
                    connection.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
                    insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})"
                    connection.executemany(insert, ([row.get(name) for name in columns] for row in rows))
        return path
