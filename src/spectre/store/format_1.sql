-- Every table that belongs to an Instance is keyed by it first, so that the store can be sharded by Instance.
-- Bodies are JSON in bytes, which holds any portable value, NUL included. Times are milliseconds since 1970.

CREATE TABLE spectre.format (version BIGINT NOT NULL);

CREATE TABLE spectre.definitions (
    ref TEXT COLLATE "C" PRIMARY KEY,
    body BYTEA NOT NULL
);

CREATE TABLE spectre.candidates (
    ref TEXT COLLATE "C" PRIMARY KEY,
    definition_ref TEXT COLLATE "C" NOT NULL,
    published_us BIGINT NOT NULL,
    body BYTEA NOT NULL
);
CREATE INDEX spectre_candidates_by_definition ON spectre.candidates (definition_ref);

-- The Activation, the Definitions' lifecycle and the owner. Its row is locked before any of its loops.
CREATE TABLE spectre.instances (
    id TEXT COLLATE "C" PRIMARY KEY,
    body BYTEA NOT NULL
);

-- Every Activation that an Instance has had, the present one too.
CREATE TABLE spectre.activations (
    instance TEXT COLLATE "C" NOT NULL,
    generation BIGINT NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (instance, generation)
);

CREATE TABLE spectre.skill_states (
    instance TEXT COLLATE "C" NOT NULL,
    skill_id TEXT COLLATE "C" NOT NULL,
    branch_id TEXT COLLATE "C" NOT NULL,
    generation BIGINT NOT NULL,
    status TEXT NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (instance, skill_id, branch_id),
    UNIQUE (instance, skill_id, generation)
);
CREATE UNIQUE INDEX spectre_one_active_branch ON spectre.skill_states (instance, skill_id) WHERE status = 'active';

CREATE TABLE spectre.events (
    instance TEXT COLLATE "C" NOT NULL,
    sequence BIGINT NOT NULL,
    digest TEXT COLLATE "C" NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (instance, sequence),
    UNIQUE (instance, digest)
);

-- A loop's fence, its place in the queue, and what a list shows. The truth is in the journal.
-- due_at is 0 when the loop is ready, a time when it is leased or has a timer, and NULL when it needs a control.
-- A pruned loop keeps this row, with the status 'pruned', as its tombstone.
CREATE TABLE spectre.loops (
    instance TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    definition_ref TEXT NOT NULL,
    skill_id TEXT NOT NULL,
    work TEXT COLLATE "C" NOT NULL,
    program TEXT NOT NULL,
    input_digest TEXT NOT NULL,
    writes_state BOOLEAN NOT NULL,
    branch_id TEXT,
    rerun_of TEXT COLLATE "C",
    created_us BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    status TEXT COLLATE "C" NOT NULL,
    signal TEXT,
    progress BYTEA NOT NULL,
    revision BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    owner TEXT,
    due_at BIGINT,
    PRIMARY KEY (instance, id)
);
CREATE INDEX spectre_loops_by_status ON spectre.loops (status, created_us);
-- The condition is always true. It keeps a planner with stale statistics from using this index to find one loop by id.
CREATE INDEX spectre_loops_by_instance ON spectre.loops (instance, status, created_us) WHERE status IS NOT NULL;
CREATE INDEX spectre_loops_by_work ON spectre.loops (work, status, created_us);
CREATE INDEX spectre_loops_by_signal ON spectre.loops (status, created_us) WHERE signal IS NOT NULL;
CREATE INDEX spectre_loops_by_origin ON spectre.loops (instance, rerun_of) WHERE rerun_of IS NOT NULL;
CREATE INDEX spectre_loops_due ON spectre.loops (agent, due_at) WHERE due_at > 0;
CREATE INDEX spectre_loops_ready ON spectre.loops (agent, instance, created_us) WHERE due_at = 0;

-- The events of one commit. Revision 1 holds the input.
CREATE TABLE spectre.journal (
    instance TEXT COLLATE "C" NOT NULL,
    loop_id TEXT COLLATE "C" NOT NULL,
    revision BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (instance, loop_id, revision)
);

CREATE TABLE spectre.snapshots (
    instance TEXT COLLATE "C" NOT NULL,
    loop_id TEXT COLLATE "C" NOT NULL,
    revision BIGINT NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (instance, loop_id)
);

-- Results that came too late to be committed, kept for whoever resolves the loop.
CREATE TABLE spectre.evidence (
    instance TEXT COLLATE "C" NOT NULL,
    loop_id TEXT COLLATE "C" NOT NULL,
    attempt_id TEXT COLLATE "C" NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (instance, loop_id, attempt_id)
);

-- The operations for want of which a worker passed over a Program's loops.
CREATE TABLE spectre.shortages (
    agent TEXT COLLATE "C" NOT NULL,
    program TEXT COLLATE "C" NOT NULL,
    missing BYTEA NOT NULL,
    PRIMARY KEY (agent, program)
);

-- The host's recent writes, so that one whose acknowledgement was lost is not made twice.
CREATE TABLE spectre.writes (
    at BIGINT NOT NULL,
    token TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (at, token)
);
