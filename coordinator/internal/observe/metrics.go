package observe

import (
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
)

// The reasons of lockstep_requests_refused_total.
const (
	refusedQueueFull   = "queue_full"
	refusedMemory      = "memory"
	refusedQueueWait   = "queue_wait"
	refusedUnavailable = "unavailable"
)

var (
	shortSeconds = []float64{.001, .0025, .005, .01, .02, .04, .06, .08, .1, .15, .25, .5, .75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640}
	longSeconds  = []float64{.01, .05, .1, .3, .5, .8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920}
	tokenCounts  = []float64{1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 2e4, 5e4, 1e5}
)

// metrics have vLLM's names where it has one. A group is what vLLM calls an engine.
type metrics struct {
	registry       *prometheus.Registry
	named          prometheus.Registerer // adds the model's name
	groups         []groupMetrics
	stalls         *prometheus.CounterVec
	refused        *prometheus.CounterVec
	refusedOverall atomic.Int64
	answered       *prometheus.CounterVec
	census         census
	stores         storeCollector
	loopBusy       prometheus.Counter
	longestTurn    prometheus.Gauge
}

type groupMetrics struct {
	running, waiting, kvUsage, up                                       prometheus.Gauge
	promptTokens, generatedTokens, preemptions, cacheQueries, cacheHits prometheus.Counter
	finished, checkpoints                                               *prometheus.CounterVec

	drafts, draftTokens, acceptedTokens prometheus.Counter
	acceptedAt, draftedBy, acceptedBy   *prometheus.CounterVec

	firstToken, interToken, perToken, whole, queued, prefill, decode, inference prometheus.Histogram
	promptLength, outputLength, stepTokens, stepSeconds                         prometheus.Histogram
}

func newMetrics(s Settings, ledgers *ledger.Book) *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.named = prometheus.WrapRegistererWith(prometheus.Labels{"model_name": s.ModelName}, m.registry)
	factory := promauto.With(m.named)
	m.stalls = factory.NewCounterVec(prometheus.CounterOpts{Name: "lockstep_stalls_total", Help: "Stalls, by cause."}, []string{"cause"})
	m.refused = factory.NewCounterVec(prometheus.CounterOpts{Name: "lockstep_requests_refused_total", Help: "Valid requests that were not served, by reason."}, []string{"reason"})
	m.answered = factory.NewCounterVec(prometheus.CounterOpts{Name: "lockstep_http_requests_total", Help: "HTTP requests, by route and status."}, []string{"route", "status"})
	m.named.MustRegister(&m.census, &m.stores)
	m.loopBusy = factory.NewCounter(prometheus.CounterOpts{Name: "lockstep_loop_busy_seconds_total", Help: "Time that the step loop has worked."})
	m.longestTurn = factory.NewGauge(prometheus.GaugeOpts{Name: "lockstep_loop_longest_turn_seconds", Help: "The longest turn of the step loop so far."})
	for _, reason := range []string{refusedQueueFull, refusedQueueWait, refusedUnavailable} {
		m.refused.WithLabelValues(reason)
	}
	for _, cause := range fault.Causes { // so that an alert sees the first stall as an increase
		m.stalls.WithLabelValues(string(cause))
	}
	for _, cause := range report.Causes {
		factory.NewCounterFunc(prometheus.CounterOpts{
			Name: "lockstep_request_time_seconds_total", Help: "The time of the requests that have ended, by cause.",
			ConstLabels: prometheus.Labels{"cause": cause.String()},
		}, func() float64 { return ledgers.Totals()[cause].Duration().Seconds() })
	}
	cacheInfo := prometheus.GaugeOpts{Name: "vllm:cache_config_info", Help: "The KV cache's configuration.", ConstLabels: prometheus.Labels{
		"block_size": strconv.Itoa(arch.PageTokens), "num_gpu_blocks": strconv.Itoa(s.Pages), "cache_dtype": s.KVFormat.Name(),
		"enable_prefix_caching": map[bool]string{true: "True", false: "False"}[s.PrefixCache],
	}}
	for index := range s.Groups {
		engine := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"engine": strconv.Itoa(index)}, m.named))
		engine.NewGauge(cacheInfo).Set(1)
		m.groups = append(m.groups, newGroupMetrics(engine))
	}
	return m
}

// watch exports the figures of the requests' memory.
func (m *metrics) watch(memory *budget.Budget) {
	factory := promauto.With(m.named)
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "lockstep_request_memory_limit_bytes", Help: "The memory that requests may take."},
		func() float64 { return float64(memory.Usage().Limit) })
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "lockstep_request_memory_used_bytes", Help: "The memory that requests are charged for."},
		func() float64 { return float64(memory.Usage().InUse) })
	m.refused.WithLabelValues(refusedMemory)
	memory.OnRefusal(func() { m.refuse(refusedMemory) })
}

func newGroupMetrics(f promauto.Factory) groupMetrics {
	gauge := func(name, help string) prometheus.Gauge {
		return f.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	counter := func(name, help string) prometheus.Counter {
		return f.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	labelled := func(name, help, label string) *prometheus.CounterVec {
		return f.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	histogram := func(name, help string, buckets []float64) prometheus.Histogram {
		return f.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	g := groupMetrics{
		running: gauge("vllm:num_requests_running", "Sequences that hold pages."),
		waiting: gauge("vllm:num_requests_waiting", "Sequences that are queued, preempted or waiting for recovery."),
		kvUsage: gauge("vllm:kv_cache_usage_perc", "The fraction of pages that running sequences hold."),
		up:      gauge("lockstep_group_up", "1 while the group serves."),

		promptTokens:    counter("vllm:prompt_tokens_total", "Prompt tokens, cached ones included."),
		generatedTokens: counter("vllm:generation_tokens_total", "Generated tokens."),
		preemptions:     counter("vllm:num_preemptions_total", "Sequences that gave up their pages to older ones."),
		cacheQueries:    counter("vllm:prefix_cache_queries_total", "Prompt tokens looked up in the prefix cache."),
		cacheHits:       counter("vllm:prefix_cache_hits_total", "Prompt tokens found in the prefix cache."),
		finished:        labelled("vllm:request_success_total", "Sequences that ended, by reason.", "finished_reason"),
		checkpoints:     labelled("lockstep_checkpoints_total", "Checkpoints of recurrent state, by what happened to them.", "event"),

		drafts:         counter("vllm:spec_decode_num_drafts_total", "Drafts that steps have checked."),
		draftTokens:    counter("vllm:spec_decode_num_draft_tokens_total", "Tokens of those drafts."),
		acceptedTokens: counter("vllm:spec_decode_num_accepted_tokens_total", "Draft tokens that were right."),
		acceptedAt:     labelled("vllm:spec_decode_num_accepted_tokens_per_pos_total", "The same, by place in the draft.", "position"),
		draftedBy:      labelled("lockstep_draft_tokens_total", "Draft tokens, by drafter.", "drafter"),
		acceptedBy:     labelled("lockstep_accepted_tokens_total", "Draft tokens that were right, by drafter.", "drafter"),

		firstToken:   histogram("vllm:time_to_first_token_seconds", "From arrival to the first token.", shortSeconds),
		interToken:   histogram("vllm:inter_token_latency_seconds", "Between two outputs of a sequence.", shortSeconds),
		perToken:     histogram("vllm:request_time_per_output_token_seconds", "A sequence's mean time per token after the first.", shortSeconds),
		whole:        histogram("vllm:e2e_request_latency_seconds", "From arrival to the last token.", longSeconds),
		queued:       histogram("vllm:request_queue_time_seconds", "From arrival to the first step.", longSeconds),
		prefill:      histogram("vllm:request_prefill_time_seconds", "From the first step to the first token.", longSeconds),
		decode:       histogram("vllm:request_decode_time_seconds", "From the first token to the last.", longSeconds),
		inference:    histogram("vllm:request_inference_time_seconds", "From the first step to the last token.", longSeconds),
		promptLength: histogram("vllm:request_prompt_tokens", "Tokens in a prompt.", tokenCounts),
		outputLength: histogram("vllm:request_generation_tokens", "Tokens generated for a sequence.", tokenCounts),
		stepTokens:   histogram("vllm:iteration_tokens_total", "Tokens in a step.", tokenCounts),
		stepSeconds:  histogram("lockstep_step_seconds", "From a step's broadcast to its result.", shortSeconds),
	}
	for _, reason := range []request.Finish{request.Stopped, request.Length, dispatch.Aborted} {
		g.finished.WithLabelValues(string(reason))
	}
	return g
}

func (m *metrics) refuse(reason string) {
	m.refused.WithLabelValues(reason).Inc()
	m.refusedOverall.Add(1)
}

func (g *groupMetrics) observeDraft(drafter string, drafted, accepted int) {
	g.drafts.Inc()
	g.draftTokens.Add(float64(drafted))
	g.acceptedTokens.Add(float64(accepted))
	g.draftedBy.WithLabelValues(drafter).Add(float64(drafted))
	g.acceptedBy.WithLabelValues(drafter).Add(float64(accepted))
	for position := range accepted {
		g.acceptedAt.WithLabelValues(strconv.Itoa(position)).Inc()
	}
}

// observeEnd takes a sequence that has come to its end.
func (g *groupMetrics) observeEnd(t timings, promptTokens, generated int) {
	decode := t.lastToken.Sub(t.firstToken).Seconds()
	g.whole.Observe(t.lastToken.Sub(t.arrived).Seconds())
	g.inference.Observe(t.lastToken.Sub(t.started).Seconds())
	g.decode.Observe(decode)
	g.promptLength.Observe(float64(promptTokens))
	g.outputLength.Observe(float64(generated))
	if generated > 1 {
		g.perToken.Observe(decode / float64(generated-1))
	}
}
