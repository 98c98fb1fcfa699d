package observe

import "github.com/lockstep/lockstep/coordinator/internal/dispatch"

// countCheckpoints counts those that a step takes, and those that it resumes from.
func (o *Observer) countCheckpoints(e dispatch.SendStep) {
	counts := o.metrics.groups[e.Group].checkpoints
	if resumed := len(e.Frame.Copies); resumed > 0 {
		counts.WithLabelValues("resumed").Add(float64(resumed))
	}
	for i := range e.Frame.Chunks {
		if taken := len(e.Frame.Chunks[i].Checkpoints); taken > 0 {
			counts.WithLabelValues("taken").Add(float64(taken))
		}
	}
}

func (o *Observer) checkpointMoved(e dispatch.CheckpointMoved) {
	event := "saved"
	if e.IsLoad {
		event = "loaded"
	}
	if e.Err != nil {
		o.settings.Log.Debug("a checkpoint was not "+event, "group", e.Group, "error", e.Err)
		event = "not_" + event
	}
	o.metrics.groups[e.Group].checkpoints.WithLabelValues(event).Inc()
}
