-- Version 0.1 reads the format only on opening. Each of its writes names one of the three things that are renamed
-- here, so a process of it that still runs can change nothing. They come in the order in which it locks them.
ALTER TABLE spectre.writes RENAME TO spectre.write_tokens;
ALTER TABLE spectre.loops RENAME COLUMN owner TO worker;
ALTER TABLE spectre.journal RENAME TO spectre.journals;

-- The version of the rules by which the loop's journal is read. A worker leaves a newer one alone.
ALTER TABLE spectre.loops ADD COLUMN engine BIGINT NOT NULL DEFAULT 1;

-- The size of the loop's journal up to the snapshot's revision.
ALTER TABLE spectre.snapshots ADD COLUMN journal_bytes BIGINT NOT NULL DEFAULT 0;
