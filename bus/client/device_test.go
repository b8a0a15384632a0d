package client

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"qalsh/bus"
	"qalsh/bus/channel"
	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/projections/merkle"
)

// scripted is a device on the real bus and channel. Left alone it is honest,
// and a command prints its own text. Tests change what it does through script.
type scripted struct {
	t        testing.TB
	name     string
	secret   *identity.Secret
	server   *bus.Server
	listener *channel.Listener
	stop     func()

	mu sync.Mutex
	script
	admitted map[identity.Key]bool
	tree     *merkle.Tree
	requests map[string]*running
	calls    []*events.Call
	ran      []events.Action
}

type script struct {
	price events.Price
	// intercept may take a call over, by returning true.
	intercept func(*peer, *events.Call) bool
	// work stands for the run. It may block, and may write anything in the transcript.
	work func(*peer, *events.Call, *events.Transcript)
	// alter changes a reply after it has been logged and signed.
	alter func(*events.Reply)
}

type running struct {
	transcript      events.Transcript
	index           int64
	done, cancelled chan struct{}
}

// peer is the device's side of one conversation.
type peer struct {
	*scripted
	conversation *channel.Conversation
	followUps    chan *events.Call // chunks, acks and leaves
	answering    sync.Mutex
	lastTree     int64
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newScripted(t testing.TB) *scripted {
	d := &scripted{t: t, name: "devbox", secret: identity.NewSecret(), admitted: map[identity.Key]bool{}, requests: map[string]*running{}}
	d.resetLog()
	d.serve("127.0.0.1:0", "")
	return d
}

func (d *scripted) resetLog(leaves ...events.Hash) {
	tree := must(merkle.Open(filepath.Join(d.t.TempDir(), "tree"), events.Tree{}))
	d.t.Cleanup(func() { tree.Close() })
	for _, leaf := range leaves {
		tree.Append(leaf)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tree = tree
}

func (d *scripted) serve(listen, socket string) {
	server := must(bus.Start(bus.Config{
		StoreDir: d.t.TempDir(), Device: d.secret.SignKey(), Listen: listen, Socket: socket, Log: slog.New(slog.DiscardHandler),
		Admit: func(login identity.Key) bool {
			d.mu.Lock()
			defer d.mu.Unlock()
			return d.admitted[login]
		},
	}))
	listener := must(channel.Serve(server, d.secret, func(_ channel.Peer, conversation *channel.Conversation) (func([]byte), bool) {
		return (&peer{scripted: d, conversation: conversation, followUps: make(chan *events.Call, 256)}).receive, true
	}))
	d.server, d.listener, d.stop = server, listener, sync.OnceFunc(func() { listener.Close(); server.Close() })
	d.t.Cleanup(d.stop)
}

func (d *scripted) set(s script) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.script = s
}

func (d *scripted) current() (script, *merkle.Tree) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.script, d.tree
}

func (d *scripted) admit(login identity.Key, admitted bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.admitted[login] = admitted
}

func (d *scripted) invite() identity.Invite {
	invite := identity.Invite{Device: d.name, Keys: d.secret.Public(), Address: d.server.Addr(), Agent: "worker",
		Expires: time.Now().Add(time.Hour).Unix(), Seed: identity.RandomKey()}
	d.admit(identity.FromSeed(invite.Seed).LoginKey(), true)
	return invite
}

// received lists the calls so far that keep accepts.
func (d *scripted) received(keep func(*events.Call) bool) (calls []*events.Call) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, call := range d.calls {
		if keep(call) {
			calls = append(calls, call)
		}
	}
	return calls
}

func isSubmit(call *events.Call) bool   { return call.Submit != nil }
func isProve(call *events.Call) bool    { return call.Prove != nil }
func hasVoucher(call *events.Call) bool { return call.Submit != nil && call.Submit.Voucher != nil }

// history is what has run, in order.
func (d *scripted) history() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	var ran []string
	for i := range d.ran {
		ran = append(ran, d.ran[i].String())
	}
	return strings.Join(ran, " | ")
}

func (p *peer) receive(message []byte) {
	call := must(codec.Decode[events.Call](message))
	if call.Chunk != nil || call.Ack != nil || call.Leave {
		select {
		case p.followUps <- call:
		default:
		}
		return
	}
	p.mu.Lock()
	p.calls = append(p.calls, call)
	p.mu.Unlock()
	go p.take(call)
}

func (p *peer) reply(call *events.Call, r events.Reply) {
	r.N = call.N
	if s, _ := p.current(); s.alter != nil {
		r = *must(codec.Decode[events.Reply](codec.Encode(&r)))
		s.alter(&r)
	}
	_ = p.conversation.SendBulk(codec.Encode(&r)) // the caller may have gone
}

func (p *peer) fault(call *events.Call, kind events.FaultKind, message string) {
	p.reply(call, events.Reply{Fault: &events.Fault{Kind: kind, Message: message}})
}

func (p *peer) take(call *events.Call) {
	s, tree := p.current()
	switch {
	case s.intercept != nil && s.intercept(p, call):
	case call.Submit != nil:
		p.submit(call)
	case call.Quote != nil:
		p.reply(call, events.Reply{Quote: p.offer(s.price, events.HashOf(call.Quote.Shown()))})
	case call.Job != nil:
		p.job(call)
	case call.Prove != nil:
		if hashes, err := tree.Growth(call.Prove.From, call.Prove.To); err != nil {
			p.fault(call, events.FaultInvalid, err.Error())
		} else {
			p.reply(call, events.Reply{Growth: &events.Growth{From: call.Prove.From, Hashes: hashes}})
		}
	case call.Pair != nil:
		p.pair(call.Pair)
		fallthrough
	case call.Menu:
		p.reply(call, events.Reply{Menu: &events.Menu{Device: p.name, Agent: "worker", Tools: events.Tools}})
	}
}

func (p *peer) pair(pair *events.Pair) {
	p.admit(identity.FromSeed(pair.Seed).LoginKey(), false)
	p.admit(pair.Keys.Login, true)
}

// workerKey is the same in every test, so that the device need not look its caller up.
var workerKey = identity.Key{7}

func (p *peer) offer(price events.Price, shown events.Hash) *events.Offer {
	quote := events.Quote{Device: p.secret.SignKey(), Caller: identity.FromSeed(workerKey).SignKey(), Shown: shown, Price: price}
	return &events.Offer{Quote: events.Sign(p.secret, quote)}
}

func (p *peer) submit(call *events.Call) {
	s, _ := p.current()
	request, voucher := &call.Submit.Request, call.Submit.Voucher
	header := &request.Header.Body
	r := &running{done: make(chan struct{}), cancelled: make(chan struct{})}
	t := &r.transcript
	*t = events.Transcript{Version: events.Version, Request: request.Header, Action: *must(request.Verify(header.Caller)),
		CallerName: "worker", DeviceName: p.name, Received: events.Now(), Salt: identity.RandomKey()}

	p.mu.Lock()
	earlier := p.requests[header.ID]
	switch quoted := s.price.Quoted(); {
	case earlier != nil && earlier.transcript.Request.Body.Shown == header.Shown:
		p.mu.Unlock()
		<-earlier.done
		p.answer(call, earlier, call.Submit.Seen, true)
		return
	case earlier != nil:
		t.Refusal = events.Refuse(events.StageAuth, events.CodeIDReused, "the id is taken")
	case request.Action.Equal(&events.Action{}):
		t.Refusal = events.Refuse(events.StageScan, events.CodeMalformed, "it is empty")
	case quoted > header.MaxCents:
		t.Refusal = events.Refuse(events.StageQuote, events.CodeOverCeiling, "it is too dear")
	case quoted > 0 && (voucher == nil || voucher.Body.Cents < quoted):
		p.mu.Unlock()
		p.reply(call, events.Reply{Quote: p.offer(s.price, header.Shown)})
		return
	default:
		p.ran = append(p.ran, request.Action)
	}
	if earlier == nil {
		p.requests[header.ID] = r
	}
	p.mu.Unlock()

	if t.Status = events.Refused; t.Refusal == nil {
		t.Status, t.Exit, t.Duration, t.Stdout = events.Exited, new(int64(0)), 1, t.Action.String()+"\n"
		if t.Price, t.Cost = s.price, s.price.Cost(1); t.Cost > 0 {
			t.Held = voucher.Body.Cents
		}
		if request.Action.Async {
			p.reply(call, events.Reply{Job: &events.Job{ID: header.ID, Status: events.Running}})
		}
		if s.work != nil {
			s.work(p, call, t)
		}
	}
	_, tree := p.current()
	r.index = tree.Append(t.Hash())
	close(r.done)
	if !request.Action.Async {
		p.answer(call, r, call.Submit.Seen, false)
	}
}

func (p *peer) find(id string) *running {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.requests[id]
}

// until is work that lasts until release is closed or the request is cancelled.
func until(release <-chan struct{}) func(*peer, *events.Call, *events.Transcript) {
	return func(p *peer, _ *events.Call, t *events.Transcript) {
		select {
		case <-release:
		case <-p.find(t.Request.Body.ID).cancelled:
			t.Status, t.Exit = events.Cancelled, nil
		}
	}
}

func (p *peer) job(call *events.Call) {
	r := p.find(call.Job.ID)
	if r == nil {
		p.fault(call, events.FaultNotFound, "no such request")
		return
	}
	job := &events.Job{ID: call.Job.ID, Status: events.Running}
	select {
	case <-r.done:
	default:
		switch call.Job.Verb {
		case events.JobCancel:
			close(r.cancelled)
		case events.JobOutput:
			p.reply(call, events.Reply{Page: &events.Page{Text: "so far\n", Next: 7}, Job: job})
			return
		default:
			p.reply(call, events.Reply{Job: job, More: true})
		}
	}
	<-r.done
	p.answer(call, r, call.Job.Seen, false)
}

func (p *peer) answer(call *events.Call, r *running, seen events.Tree, replayed bool) {
	p.answering.Lock()
	defer p.answering.Unlock()
	_, tree := p.current()
	head := tree.Head()
	from := min(max(seen.Size, p.lastTree), head.Size)
	p.lastTree = head.Size
	p.reply(call, events.Reply{Answer: &events.Answer{
		Receipt: events.Receipt{Transcript: r.transcript, Index: r.index, Inclusion: must(tree.Inclusion(r.index, head.Size)),
			Checkpoint: receipt.SignCheckpoint(p.secret, head)},
		Growth: events.Growth{From: from, Hashes: must(tree.Growth(from, head.Size))}, Replayed: replayed,
	}})
}

// world is a home with the agent worker, paired with the device devbox.
type world struct {
	t    testing.TB
	home identity.Home
	*scripted
}

func newHome(t testing.TB) identity.Home {
	home := identity.Home(filepath.Join(t.TempDir(), "home"))
	must(InitAgent(home, "worker"))
	key := `{"version":1,"seed":"` + workerKey.String() + `"}`
	check(t, os.WriteFile(filepath.Join(home.Dir(identity.Agent, "worker"), "key"), []byte(key), 0o600))
	return home
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return buildWorld(t)
}

func buildWorld(t testing.TB) *world {
	w := &world{t: t, home: newHome(t), scripted: newScripted(t)}
	w.admit(identity.FromSeed(workerKey).LoginKey(), true)
	w.pinAt(w.server.Addr())
	return w
}

func (w *world) pinAt(address string) {
	check(w.t, w.home.SavePin("worker", &identity.Pin{Device: w.name, Keys: w.secret.Public(), Address: address, Agent: "worker", Operator: true}))
}

func (w *world) settings(yaml string) {
	check(w.t, os.WriteFile(SettingsPath(w.home, "worker"), []byte(yaml), 0o600))
}

// open stands for a new process: clients share only files.
func (w *world) open(middleware ...Middleware) *Client {
	c := must(Open(Options{Home: w.home, Middleware: middleware}))
	w.t.Cleanup(func() { check(w.t, c.Close()) })
	return c
}
