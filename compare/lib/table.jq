# The manual's table. Entries without `where` are about the image that stands in for kind's, and not about skiff.

"| Where | kind | skiff | Why |",
"|---|---|---|---|",
(.[] | select(.where) | "| \(.where) | \(.kind) | \(.skiff) | \(.why) |")
