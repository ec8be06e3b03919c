"""Where the job computes, and when and how it moves."""
