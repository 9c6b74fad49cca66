description: Load the orders that are new since last night
schedule: "0 2 * * *"
timezone: Europe/Berlin
params:
  TARGET: sales.db#orders  # or hana#SALES.ORDERS, with a saved connection called hana
steps:
  delta:
    diff: {old: prior.csv, new: today.csv, key: [id], only: [insert], missing-ok: true, out: delta.csv}
  load:
    after: [delta]
    retries: 3
    copy: {source: delta.csv, target: "${TARGET}", changes: true, key: [id], mode: upsert}
  rotate:
    after: [load]
    move: {from: today.csv, to: prior.csv}
