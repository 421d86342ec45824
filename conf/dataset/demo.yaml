# Generated shop events. The behaviors, weakest first, are view, cart and buy.
name: demo
kind: demo
default_split: leave_one_out
default_protocol: holdout
users: 2000
items: 800  # or a table of attributes for 800 generated items
events_per_user: 30
seed: 0
