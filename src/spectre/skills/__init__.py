"""Skills, Definitions, and the sealed selection of a Work."""
