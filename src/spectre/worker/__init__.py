"""The worker: it claims loops, drives them and keeps their leases."""
