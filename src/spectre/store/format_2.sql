-- Version 0.1 reads the format only on opening. Each of its writes names one of the three things that are renamed
-- here, so a process of it that still runs can change nothing. They come in the order in which it locks them.
ALTER TABLE spectre.writes RENAME TO spectre.write_tokens;
ALTER TABLE spectre.loops RENAME COLUMN owner TO worker;
ALTER TABLE spectre.journal RENAME TO spectre.journals;

-- The version of the rules by which the loop's journal is read. A worker leaves a newer one alone.
ALTER TABLE spectre.loops ADD COLUMN engine BIGINT NOT NULL DEFAULT 1;

-- The size of the loop's journal up to the snapshot's revision.
ALTER TABLE spectre.snapshots ADD COLUMN journal_bytes BIGINT NOT NULL DEFAULT 0;

-- About how many bytes the loop takes in a worker. Until its next snapshot, an older loop is taken for the worst.
ALTER TABLE spectre.loops ADD COLUMN memory BIGINT NOT NULL DEFAULT 0;
UPDATE spectre.loops AS loops SET memory = 25 * (
    COALESCE((SELECT 2 * length(body) FROM spectre.snapshots WHERE instance = loops.instance AND loop_id = loops.id), 0)
    + COALESCE((SELECT length(body) FROM spectre.journals
                WHERE instance = loops.instance AND loop_id = loops.id AND revision = 1), 0))
WHERE status IN ('running', 'waiting', 'paused', 'blocked');

-- Why workers passed over a ready loop. Each value has its own queue, which a worker can skip whole.
ALTER TABLE spectre.loops ADD COLUMN needs TEXT COLLATE "C" NOT NULL DEFAULT '';
DROP INDEX spectre.spectre_loops_ready;
CREATE INDEX spectre_loops_queued ON spectre.loops (agent, needs, instance, created_us) WHERE due_at = 0;

-- Why the loop was blocked or stopped without its journal, which does not have that on record.
ALTER TABLE spectre.loops ADD COLUMN damage TEXT;

-- Earlier snapshots, from which a part of a long journal can be read. They take at most a quarter of its size.
CREATE TABLE spectre.waypoints (
    instance TEXT COLLATE "C" NOT NULL,
    loop_id TEXT COLLATE "C" NOT NULL,
    revision BIGINT NOT NULL,
    journal_bytes BIGINT NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (instance, loop_id, revision)
);
