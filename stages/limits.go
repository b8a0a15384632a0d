package stages

import (
	"sync"
	"time"

	"qalsh/events"
	"qalsh/stages/policy"
)

const (
	// Calls that record nothing, such as quotes and job queries, have this many times the rate of requests.
	callsPerRequest = 10
	minCallsPerS    = 100
	// The limits in force while the policy does not load.
	fallbackRequestsPerS   = 20
	fallbackLogBytesPerDay = 16 << 20
)

// bucket is a token bucket that counts what has been used, so that a change
// of limit holds at once. Use can be added after the fact, and run into debt.
type bucket struct {
	used float64
	at   time.Time
}

// room drains the bucket, of which limit is drained each period, and reports whether one more fits.
func (b *bucket) room(now time.Time, limit int64, period time.Duration) bool {
	b.used = max(0, b.used-float64(limit)*now.Sub(b.at).Seconds()/period.Seconds())
	b.at = now
	return b.used+1 <= float64(limit)
}

type callerUse struct {
	requests, calls, logBytes bucket
	flooded                   int64
}

// limits holds each caller to its rates, and counts what it turns away.
type limits struct {
	mu      sync.Mutex
	callers map[string]*callerUse
}

func (l *limits) with(caller string, change func(*callerUse)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	use := l.callers[caller]
	if use == nil {
		use = &callerUse{}
		l.callers[caller] = use
	}
	change(use)
}

func limitsOf(caller string, version *policy.Version) (requestsPerS, logBytesPerDay int64) {
	if version.Err != nil {
		return fallbackRequestsPerS, fallbackLogBytesPerDay
	}
	return version.Policy.Limits(caller)
}

func (l *limits) takeRequest(caller string, version *policy.Version) (refusal *events.Refusal) {
	perSecond, perDay := limitsOf(caller, version)
	l.with(caller, func(use *callerUse) {
		switch now := time.Now(); {
		case !use.requests.room(now, perSecond, time.Second):
			refusal = events.Refuse(events.StageAuth, events.CodeRate,
				"this agent sent more than %d requests a second (max_requests_per_s); slow down and send it again", perSecond)
		case !use.logBytes.room(now, perDay, 24*time.Hour):
			refusal = events.Refuse(events.StageAuth, events.CodeRate,
				"this agent has added its %d bytes a day to the device's log (max_log_bytes_per_day); try later, or ask the operator for more", perDay)
		default:
			use.requests.used++
		}
	})
	return refusal
}

// returnRequest is for a request that was only quoted, and will come again.
func (l *limits) returnRequest(caller string) {
	l.with(caller, func(use *callerUse) { use.requests.used-- })
}

func (l *limits) chargeLog(caller string, bytes int) {
	l.with(caller, func(use *callerUse) { use.logBytes.used += float64(bytes) })
}

func (l *limits) countFlood(caller string) {
	l.with(caller, func(use *callerUse) { use.flooded++ })
}

// takeFloods returns an event for each caller that was turned away since the last time.
func (l *limits) takeFloods() []events.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	var floods []events.Event
	for caller, use := range l.callers {
		if use.flooded > 0 {
			floods = append(floods, events.Event{Kind: events.Flooded, Flood: &events.Flood{Caller: caller, Count: use.flooded}})
			use.flooded = 0
		}
	}
	return floods
}

// Throttle takes a turn for a call that records nothing, or says to slow down.
func (p *Pipeline) Throttle(caller string) (err error) {
	perSecond, _ := limitsOf(caller, p.version.Load())
	p.limits.with(caller, func(use *callerUse) {
		if use.calls.room(time.Now(), max(minCallsPerS, callsPerRequest*perSecond), time.Second) {
			use.calls.used++
		} else {
			err = faultTooMany
		}
	})
	return err
}

// RecordFloods logs the counts of what has been turned away without a receipt.
func (p *Pipeline) RecordFloods() error {
	if floods := p.limits.takeFloods(); len(floods) > 0 {
		return p.record(floods...)
	}
	return nil
}
