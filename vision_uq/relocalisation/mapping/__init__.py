"""From unposed photos or a video to posed frames, by structure from motion."""
