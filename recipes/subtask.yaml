# Subtask prediction, and actions from the subtask.
blend:
  # Predict the current subtask from the task.
  high_level_subtask:
    weight: 0.3
    messages:
      - role: user
        stream: high_level
        content: "${task}"
      - role: assistant
        stream: high_level
        content: "${subtask}"
        if_present: subtask
        target: true

  # Act on the subtask.
  low_level_execution:
    weight: 0.7
    messages:
      - role: user
        stream: low_level
        content: "${subtask}"
        if_present: subtask
