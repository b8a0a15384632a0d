package mcp

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/text"
)

// blockIDLength is enough, as a block's id is drawn again if its output holds it.
const blockIDLength = 6

// page is the text form of a reply. The status line comes first, all output is
// in blocks that it cannot close, and no other text from a host starts a line.
type page struct{ strings.Builder }

func (p *page) describe(r *reply) {
	switch {
	case r.Hosts != nil:
		p.hosts(r.Hosts, *r.MaxCents)
	case r.Jobs != nil:
		p.jobs(r.Device, r.Jobs)
	default:
		p.outcome(r)
	}
	for _, ending := range r.Ended {
		if ending.Error == "" {
			p.WriteString("\nA job of this shell has ended: ")
		} else {
			p.WriteString("\nA job of this shell has no result: ")
		}
		p.outcome(ending)
	}
}

func (p *page) outcome(r *reply) {
	p.status(r)
	p.remark("error", r.Error)
	if r.Result == nil {
		return
	}
	if r.Refusal != nil && r.Error == "" {
		p.remark(fmt.Sprintf("refused at %s (%s)", text.Quote(string(r.Refusal.Stage)), text.Quote(string(r.Refusal.Code))), r.Refusal.Message)
	}
	if r.FreshShell != nil && *r.FreshShell {
		p.remark("note", "fresh shell; nothing carried over")
	}
	for _, note := range r.Notes {
		p.remark("note", note)
	}
	p.block("content", r.Content)
	p.block("stdout", r.Stdout)
	p.block("stderr", r.Stderr)
}

func (p *page) status(r *reply) {
	if r.Result == nil {
		p.WriteString("ERROR")
	} else {
		p.WriteString(text.Quote(string(r.Status)))
		if r.Exit != nil {
			p.field("exit", strconv.FormatInt(*r.Exit, 10))
		}
		p.count("signal", r.Signal)
	}
	p.field("shell_id", r.Shell)
	p.field("job_id", r.JobID)
	p.field("device", r.Device)
	if r.JobID == "" {
		p.field("req_id", r.ID)
	}
	if r.Result != nil {
		p.details(r)
	}
	p.WriteByte('\n')
}

func (p *page) details(r *reply) {
	p.field("cwd", r.Cwd)
	if file := r.File; file != nil {
		p.field("path", file.Path)
		p.count("size", file.Size)
		p.field("hash", r.Hash)
		if file.Count > 0 && file.Count < file.Total {
			p.field("shown", fmt.Sprintf("%d-%d/%d", file.First, file.First+file.Count-1, file.Total))
		}
	}
	if r.Next != nil {
		p.field("next_offset", strconv.FormatInt(*r.Next, 10))
	}
	p.count("dropped_bytes", r.Dropped)
	p.count("duration_ms", int64(r.Duration))
	if r.Anchor != nil {
		p.field("cost_cents", strconv.FormatInt(r.Cost, 10))
		p.field("receipt", string(r.Anchor.State))
	}
	p.flag("replayed", r.Replayed)
	p.flag("redacted", r.Redacted)
}

func (p *page) field(name, value string) {
	if value != "" {
		p.WriteString(" " + name + "=" + text.Quote(value))
	}
}

func (p *page) count(name string, n int64) {
	if n != 0 {
		p.field(name, strconv.FormatInt(n, 10))
	}
}

func (p *page) flag(name string, set bool) {
	if set {
		p.WriteString(" " + name)
	}
}

// remark indents a message's later lines, since it can quote a file's name or a host's words.
func (p *page) remark(label, message string) {
	if message == "" {
		return
	}
	lines := strings.FieldsFunc(message, func(r rune) bool { return r == '\n' || r == '\u2028' || r == '\u2029' })
	p.WriteString(label + ": " + strings.Join(lines, "\n    ") + "\n")
}

func (p *page) block(name, output string) {
	if output == "" {
		return
	}
	var id string
	for id == "" || strings.Contains(output, id) {
		id = strings.ToLower(rand.Text()[:blockIDLength])
	}
	p.WriteString("<" + name + " " + id + ">\n")
	p.WriteString(output)
	if !strings.HasSuffix(output, "\n") {
		p.WriteByte('\n')
	}
	p.WriteString("</" + name + " " + id + ">\n")
}

func (p *page) jobs(host string, jobs []listedJob) {
	fmt.Fprintf(p, "jobs on %s: %d\n", host, len(jobs))
	for _, job := range jobs {
		p.WriteString(text.Quote(string(job.Status)))
		if job.Exit != nil {
			p.field("exit", strconv.FormatInt(*job.Exit, 10))
		}
		p.field("job_id", job.ID)
		p.field("received", job.Received.Std().Format(time.RFC3339))
		p.WriteString(" command: " + job.Command + "\n")
	}
}

func (p *page) hosts(hosts []client.Host, ceiling int64) {
	fmt.Fprintf(p, "hosts: %d; a call may cost up to %d cents\n", len(hosts), ceiling)
	for _, host := range hosts {
		p.WriteString("\nhost " + host.Name)
		p.field("id", host.ID)
		p.flag("primary", host.Primary)
		p.flag("online", host.Online)
		p.flag("offline", !host.Online)
		p.WriteByte('\n')
		p.remark("  problem", host.Problem)
		if host.Menu != nil {
			p.menu(host.Menu)
		}
	}
}

func (p *page) menu(menu *events.Menu) {
	p.remark("  refuses everything", menu.Closed)
	p.remark("  shell", menu.Shell)
	p.remark("  workdir", menu.Workdir)
	p.remark("  tools", joined(menu.Tools))
	for _, item := range menu.Commands {
		terms := price(item.Cents, item.PerSecond)
		if item.Manual {
			terms += ", needs approval"
		}
		if item.Description != "" {
			terms += "; " + item.Description
		}
		p.remark("  allows", item.Usage+"  ("+terms+")")
	}
	p.remark("  denies", text.QuoteArgv(menu.Denied))
	p.remark("  variables you may set", text.QuoteArgv(menu.Variables))
	p.remark("  files you may read", text.QuoteArgv(menu.Read))
	p.remark("  files you may write", text.QuoteArgv(menu.Write))
	if len(menu.Read)+len(menu.Write) > 0 {
		p.remark("  a file operation", price(menu.FileCents, 0))
	}
}

func price(cents, perSecond int64) string {
	switch {
	case perSecond > 0:
		return fmt.Sprintf("%d + %d cents a second", cents, perSecond)
	case cents == 0:
		return "free"
	case cents == 1:
		return "1 cent"
	}
	return fmt.Sprintf("%d cents", cents)
}
