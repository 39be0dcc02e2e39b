# One sample trains both: the subtask as text, and the actions that follow from task and subtask.
messages:
  - role: user
    stream: low_level
    content: "${task}"
  - role: assistant
    stream: low_level
    content: "${subtask}"
    if_present: subtask
    target: true
