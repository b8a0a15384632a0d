package device

import (
	"fmt"

	"qalsh/events"
	"qalsh/projections"
	"qalsh/stages"
)

func invalid(format string, args ...any) error {
	return &events.Fault{Kind: events.FaultInvalid, Message: fmt.Sprintf(format, args...)}
}

// serve answers a call. It looks the caller up each time, so a revocation holds on open connections too.
func (x *exchange) serve(call *events.Call) (*events.Reply, error) {
	if call.Pair != nil {
		return x.pair(call.Pair)
	}
	var pinned bool
	if x.caller, pinned = x.memberOf(x.peer.Login); !pinned || x.caller.Keys.Exchange != x.peer.Exchange {
		return nil, invalid("%s does not admit this agent: it has been revoked, or has not yet accepted its invite", x.name)
	}
	own := x.peer.Login == x.self.LoginKey() || x.isOwner(x.peer.Login)
	if call.Submit != nil && !own {
		return x.submit(call.Submit)
	}
	if !own {
		if err := x.pipeline.Throttle(x.caller.Name); err != nil {
			return nil, err
		}
	}
	switch {
	case call.Order != nil && x.caller.Operator:
		return x.order(call.Order)
	case call.Order != nil:
		return nil, invalid("agent %s is not an operator of %s; run this on the device, or as an agent invited with --operator", x.caller.Name, x.name)
	case call.Wallet != nil:
		return x.wallet(call.Wallet, own)
	case call.Prove != nil:
		growth, err := x.pipeline.Prove(call.Prove.From, call.Prove.To)
		return &events.Reply{Growth: growth}, err
	case own:
		return nil, invalid("a device's own key, like its fleet's owner's, gives orders and makes no requests")
	case call.Quote != nil:
		offer, refusal := x.pipeline.Quote(x.caller, call.Quote)
		return &events.Reply{Quote: offer, Refusal: refusal}, nil
	case call.Job != nil:
		return x.job(call.Job)
	case call.Menu:
		return &events.Reply{Menu: x.pipeline.Menu(x.caller)}, nil
	}
	return nil, invalid("the device does not know this kind of call: run the same release of qalsh on both sides")
}

func (x *exchange) pair(pair *events.Pair) (*events.Reply, error) {
	if _, invited := x.state.Members().Invite(x.peer.Login, events.Now()); !invited || pair.Keys.Exchange != x.peer.Exchange {
		return nil, invalid("the invite has been used, has expired or was withdrawn; ask the operator for a new one")
	}
	member, err := x.pipeline.Pair(pair)
	if err != nil {
		return nil, err
	}
	if err := x.pipeline.AdmitGuests(x.ctx, x.peer.Login); err != nil {
		return nil, err
	}
	x.log.Info("paired", "agent", member.Name, "id", member.Keys.Sign.Fingerprint(), "operator", member.Operator)
	return &events.Reply{Menu: x.pipeline.Menu(member)}, nil
}

func (x *exchange) submit(submit *events.Submit) (*events.Reply, error) {
	action := &submit.Request.Action
	submission := &stages.Submission{Caller: x.caller, Submit: submit, OnJob: func(job events.Job) {
		switch {
		case action.Async:
			x.last(&events.Reply{Job: &job})
			x.leave() // ends a repeated submission's wait; the job itself goes on
		case job.Status == events.Pending:
			x.more(&events.Reply{Job: &job})
		}
	}}
	if action.IsCopy() {
		submission.Copy, submission.Link = x.copy(), x.ctx
	}
	ending, err := x.pipeline.Submit(x.ctx, submission)
	if err != nil || ending.Request == nil {
		return &events.Reply{Quote: ending.Offer, Refusal: ending.Flooded}, err
	}
	return x.answer(ending.Request, submit.Seen, ending.Replayed)
}

// answer sends an ended request's receipt itself, to keep checkpoints in order.
func (x *exchange) answer(request *projections.Request, seen events.Tree, replayed bool) (*events.Reply, error) {
	if x.answered {
		return nil, nil
	}
	x.pipeline.AwaitAnchors(x.ctx, request)
	x.answering.Lock()
	defer x.answering.Unlock()
	answer, size, err := x.pipeline.Answer(request, max(seen.Size, x.lastTree))
	if err != nil {
		return nil, err
	}
	answer.Replayed, x.lastTree = replayed, size
	x.last(&events.Reply{Answer: answer})
	return nil, nil
}

func (x *exchange) job(call *events.JobCall) (*events.Reply, error) {
	// Ctrl-C must work for every caller, whatever its tools.
	if call.Verb != events.JobCancel {
		if err := x.pipeline.MayUseJobs(x.caller.Name); err != nil {
			return nil, err
		}
	}
	if err := x.pipeline.CheckSeen(call.Seen); err != nil {
		return nil, err
	}
	ref, err := x.pipeline.RefOf(x.caller, call.ID)
	if err != nil {
		return nil, err
	}
	var ended *projections.Request
	switch call.Verb {
	case events.JobList:
		jobs, err := x.pipeline.Jobs(x.ctx, x.caller)
		return &events.Reply{Jobs: jobs}, err
	case events.JobOutput:
		job, err := x.pipeline.JobOutput(x.ctx, ref, call.Offset, call.Follow, func(page events.Page) error {
			return x.paced(&events.Reply{Page: &page})
		})
		return &events.Reply{Job: &job}, err
	case events.JobWait:
		ended, err = x.pipeline.WaitJob(x.ctx, ref, func(job events.Job) { x.more(&events.Reply{Job: &job}) })
	case events.JobCancel:
		ended, err = x.pipeline.CancelJob(x.ctx, ref)
	default:
		err = invalid("a job can be listed, waited for, read or cancelled")
	}
	if err != nil {
		return nil, err
	}
	return x.answer(ended, call.Seen, false)
}

func (x *exchange) wallet(wallet *events.Wallet, own bool) (*events.Reply, error) {
	account := events.AgentAccount(x.caller.Name)
	if own {
		account = events.DeviceAccount(x.name)
	}
	if wallet.Account != "" && wallet.Account != account {
		if !x.caller.Operator {
			return nil, invalid("only an operator can see another's account")
		}
		account = wallet.Account
	}
	book, err := x.passbook(account, wallet.Postings)
	return &events.Reply{Statement: book}, err
}
