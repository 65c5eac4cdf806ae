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

-- Earlier snapshots, from which a part of a long journal can be read. All but the latest take at most a quarter of it.
CREATE TABLE spectre.waypoints (
    instance TEXT COLLATE "C" NOT NULL,
    loop_id TEXT COLLATE "C" NOT NULL,
    revision BIGINT NOT NULL,
    journal_bytes BIGINT NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (instance, loop_id, revision)
);

-- A loop's late outcomes count from 1 in the order they came, so that a watcher can say how many it has seen.
ALTER TABLE spectre.evidence ADD COLUMN number BIGINT NOT NULL DEFAULT 0;
UPDATE spectre.evidence AS late SET number = (
    SELECT COUNT(*) FROM spectre.evidence
    WHERE instance = late.instance AND loop_id = late.loop_id AND attempt_id <= late.attempt_id);
CREATE INDEX spectre_evidence_in_order ON spectre.evidence (instance, loop_id, number);

-- Trees. A lineage is the marks of a loop's ancestors and then its own, so a subtree is one range of them. A loop that
-- is neither parent nor child has none. `generation` is that of the Activation under which the root began.
-- The status 'joining' is that of a parent with nothing to do: it is shown with the status of its descendants.
ALTER TABLE spectre.loops ADD COLUMN is_child BOOLEAN NOT NULL DEFAULT false;
ALTER TABLE spectre.loops ADD COLUMN parent TEXT COLLATE "C";
ALTER TABLE spectre.loops ADD COLUMN root TEXT COLLATE "C";
ALTER TABLE spectre.loops ADD COLUMN lineage TEXT COLLATE "C";
ALTER TABLE spectre.loops ADD COLUMN generation BIGINT;
CREATE INDEX spectre_loops_by_parent ON spectre.loops (instance, parent, status, created_us) WHERE parent IS NOT NULL;
CREATE INDEX spectre_loops_by_lineage ON spectre.loops (instance, status, lineage) WHERE lineage IS NOT NULL;
DROP INDEX spectre.spectre_loops_by_status;
DROP INDEX spectre.spectre_loops_by_instance;
DROP INDEX spectre.spectre_loops_by_work;
CREATE INDEX spectre_loops_by_status ON spectre.loops (status, is_child, created_us);
CREATE INDEX spectre_loops_by_instance ON spectre.loops (instance, status, is_child, created_us) WHERE status IS NOT NULL;
CREATE INDEX spectre_loops_by_work ON spectre.loops (work, status, is_child, created_us);

-- What a child has to tell, until it has been heard: its parent, that it has ended, or its root, that it waits for a
-- signal which may have come early. `revision` and `lineage` are the sender's.
CREATE TABLE spectre.reports (
    instance TEXT COLLATE "C" NOT NULL,
    addressee TEXT COLLATE "C" NOT NULL,
    sender TEXT COLLATE "C" NOT NULL,
    revision BIGINT NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    lineage TEXT COLLATE "C" NOT NULL,
    has_ended BOOLEAN NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (instance, addressee, has_ended, sender, revision)
);
CREATE INDEX spectre_reports_by_agent ON spectre.reports (agent, instance, addressee, has_ended);
CREATE INDEX spectre_reports_by_lineage ON spectre.reports (instance, lineage);

-- The input schemas of an Agent's operations, by name, and when the first Runtime that had them was opened.
-- A loop names its starter's, and a Definition its last publisher's, with the contracts of the operations that it calls.
CREATE TABLE spectre.input_types (
    digest TEXT COLLATE "C" PRIMARY KEY,
    since BIGINT NOT NULL,
    body BYTEA NOT NULL
);
CREATE TABLE spectre.publishers (
    definition_ref TEXT COLLATE "C" PRIMARY KEY,
    input_types TEXT COLLATE "C" NOT NULL,
    declarations BYTEA NOT NULL
);
ALTER TABLE spectre.loops ADD COLUMN input_types TEXT NOT NULL DEFAULT '';

-- Search. `labels` has a loop's labels for showing, and the table has them for finding. The upgrade fills `error_code`
-- from each row's progress.
ALTER TABLE spectre.loops ADD COLUMN labels BYTEA;
ALTER TABLE spectre.loops ADD COLUMN error_code TEXT COLLATE "C";
CREATE INDEX spectre_loops_by_error ON spectre.loops (error_code, is_child, created_us) WHERE error_code IS NOT NULL;
CREATE INDEX spectre_loops_by_instance_error ON spectre.loops (instance, error_code, is_child, created_us)
    WHERE error_code IS NOT NULL;
CREATE TABLE spectre.labels (
    instance TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    text TEXT COLLATE "C" NOT NULL,
    is_child BOOLEAN NOT NULL,
    created_us BIGINT NOT NULL,
    PRIMARY KEY (instance, id, name)
);
-- The conditions are always true. They keep a planner from using these indexes to find one loop's label.
CREATE INDEX spectre_labels_by_text ON spectre.labels (name, text, is_child, created_us) WHERE created_us <> -1;
CREATE INDEX spectre_labels_by_instance ON spectre.labels (instance, name, text, is_child, created_us)
    WHERE created_us <> -1;

-- When the loop failed. An index on `updated_at` would make every commit dearer.
ALTER TABLE spectre.loops ADD COLUMN failed_at BIGINT;
UPDATE spectre.loops SET failed_at = updated_at WHERE status = 'failed';
CREATE INDEX spectre_loops_by_failure ON spectre.loops (failed_at)
    WHERE status = 'failed' AND is_child = false AND failed_at IS NOT NULL;
CREATE INDEX spectre_loops_by_own_failure ON spectre.loops (instance, failed_at)
    WHERE status = 'failed' AND is_child = false AND failed_at IS NOT NULL;

-- Schedules. `fence` changes with each tick and each change by the host. `due_at` is the next tick, 0 once that has
-- come, the end of a claim while a worker prepares its loop, and NULL while the schedule is paused or damaged.
CREATE TABLE spectre.schedules (
    instance TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    fence TEXT NOT NULL,
    due_at BIGINT,
    next_at BIGINT NOT NULL,
    last_loop TEXT COLLATE "C",
    damage TEXT,
    standing BYTEA NOT NULL,
    plan BYTEA NOT NULL,
    PRIMARY KEY (instance, id)
);
CREATE INDEX spectre_schedules_by_time ON spectre.schedules (agent, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX spectre_schedules_queued ON spectre.schedules (agent, instance, next_at) WHERE due_at = 0;

-- A throttle's permits or a cost quota's spending, with whose turn it is. `instance` is empty for a shared throttle.
-- `look_at` is when there may be room for the loops that stand in line, and NULL if none does.
CREATE TABLE spectre.lines (
    agent TEXT COLLATE "C" NOT NULL,
    tag TEXT COLLATE "C" NOT NULL,
    instance TEXT COLLATE "C" NOT NULL,
    look_at BIGINT,
    body BYTEA NOT NULL,
    PRIMARY KEY (instance, tag, agent)
);
CREATE INDEX spectre_lines_due ON spectre.lines (agent, look_at) WHERE look_at IS NOT NULL;

-- The row that is locked to count an Instance's loops against its quota.
CREATE TABLE spectre.quota_turns (
    instance TEXT COLLATE "C" PRIMARY KEY,
    running BIGINT
);
CREATE INDEX spectre_loops_leased ON spectre.loops (instance) WHERE worker IS NOT NULL;
