"""Runs each device in a Ray actor. Its modules import ray."""
