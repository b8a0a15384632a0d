package direct

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/test/rig"
)

// behaviours are what a caller must see alike from every runner.
var behaviours = []struct {
	name, policy string
	test         func(*world)
}{
	{"argv", checked, argvs},
	{"checked lines", checked, checkedLines},
	{"login lines", login, loginLines},
	{"judged login lines", judged, judgedLines},
	{"stopping", login, stopping},
	{"jobs", login, jobs},
	{"file tools", checked, fileTools},
	{"roots", checked, roots},
	{"copies", checked, copies},
}

func TestBehaviour(t *testing.T) {
	for _, host := range []struct{ name, shell, sh string }{
		{name: "local"}, {"ssh", "sh", ""}, {"ssh-bash", "bash", "bash"}, {"ssh-tcsh", "tcsh", ""}, {"ssh-fish", "fish", ""},
	} {
		t.Run(host.name, func(t *testing.T) {
			w, suite := newWorld(t), behaviours
			var flags []string
			if host.shell != "" {
				options := rig.SSHDOptions{Shell: need(t, host.shell)}
				if host.sh != "" {
					options.Sh = need(t, host.sh)
				}
				flags = w.startSSHD(options).InitFlags()
			}
			if host.shell == "tcsh" || host.shell == "fish" {
				suite = suite[:3] // beyond its first command, the login shell plays no part
			}
			w.serve(checked, flags...)
			for _, b := range suite {
				t.Run(b.name, func(t *testing.T) {
					each := *w
					each.T, each.work = t, t.TempDir()
					each.setPolicy(b.policy)
					b.test(&each)
				})
			}
		})
	}
}

func argvs(w *world) {
	words := []string{"", " ", "a  b", `'`, `"`, `\`, `\\n`, "*", "~", "!x", "#", "{a,b}", ">f", "-n", "é\u0410\u2026", "%s", "A=b"}
	if paid := w.prints(argv(append([]string{"printf", "[%s]"}, words...)...), "["+strings.Join(words, "][")+"]"); paid.Cost != 1 || paid.Anchor == nil {
		w.Errorf("it cost %d, with the anchor %v", paid.Cost, paid.Anchor)
	}
	var names []string
	for entry := range strings.Lines(w.do(argv("env")).Stdout) {
		name, _, _ := strings.Cut(entry, "=")
		names = append(names, name)
	}
	if slices.Sort(names); !slices.Equal(names, []string{"HOME", "LANG", "PATH", "TERM"}) {
		w.Errorf("the environment has %q", names)
	}
	w.prints(argv("pwd"), w.work+"\n")
	w.prints(argv("cat"), "")
	w.prints(argv("ls", "/proc/self/fd"), "0\n1\n2\n3\n")
	w.want(w.do(argv("sh", "-c", "exit 137")), events.Exited, 137, "")
	w.want(w.do(argv("sh", w.write(w.path("die"), "kill -TERM $$"))), events.Signalled, 143, "")
	w.want(w.do(argv("./die")), events.Exited, 126, "")
	if missing := w.want(w.do(argv("cd")), events.Exited, 127, ""); missing.Cost != 0 {
		w.Error("a program that is not installed was charged for")
	}
	if failed := w.do(argv("ls", "nowhere")); !strings.HasPrefix(failed.Stderr, "ls: ") {
		w.Errorf("ls said %q", failed.Stderr)
	}
	input := append([]byte("-%s\\'"), noise(200_000)...)
	w.prints(events.Action{Argv: []string{"sha256sum"}, Stdin: input}, fmt.Sprintf("%x  -\n", sha256.Sum256(input)))
	if capped := w.do(argv("yes")); capped.Status != events.OutputCap {
		w.Errorf("yes ended as %s", capped.Status)
	}
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func checkedLines(w *world) {
	w.check(os.Mkdir(w.path("sub"), 0o700))
	for text, stdout := range map[string]string{
		"seq 5 | wc -l":                           "5\n",
		"yes | head -1":                           "y\n",
		"false && echo a || echo b; echo $?":      "b\n0\n",
		"ls nowhere 2>/dev/null || echo gone":     "gone\n",
		"ls nowhere 2>&1 >/dev/null | wc -l":      "1\n",
		"V=1; cat <<END | tr a b\na$V 'q'\nEND":   "b1 'q'\n",
		"V='a;$(b)`c`\n!'; printf %s \"$V\"":      "a;$(b)`c`\n!",
		"V=x printenv V; printenv V; echo $?":     "x\n1\n",
		"export PATH=/nowhere; printenv PATH":     "/nowhere\n",
		"cd sub && pwd | cat; cd ..; /bin/pwd":    w.path("sub") + "\n" + w.work + "\n",
		"cd nowhere 2>/dev/null || echo no; exit": "no\n",
		"sh -c 'trap : TERM; kill 0'; echo on":    "on\n",
	} {
		w.prints(line(text), stdout)
	}
	w.prints(events.Action{Line: "echo a; head -c 0; cat; cat", Stdin: []byte("in\n")}, "a\nin\n")
	w.holds(w.want(w.do(line("echo out; echo note >&2; exit 7")), events.Exited, 7, "out\n").Stderr, "note\n")
	if missing := w.want(w.do(line("nosuch")), events.Exited, 127, ""); missing.Cost != 0 {
		w.Error("a program that is not installed was charged for")
	}
	w.refuses(line("cd /etc"), events.CodePath)
	w.check(os.Symlink("/etc", w.path("out")))
	w.refuses(line("cd out && touch m"), events.CodePath)
	chatState(w, "checked")
}

func chatState(w *world, name string) {
	const value = "chat-s3cret 'x'\ny"
	in := func(name, text string) events.Action { return events.Action{Line: text, Chat: name} }
	w.want(w.do(in(name, "mkdir 'a b'; cd 'a b'; export V=\""+value+"\"; false")), events.Exited, 1, "")
	w.prints(in(name, `pwd; printenv V | sha256sum`), fmt.Sprintf("%s\n%x  -\n", w.path("a b"), sha256.Sum256([]byte(value+"\n"))))
	if other := w.prints(in(name+"2", `pwd; echo "$V"`), w.work+"\n\n"); !*other.FreshShell {
		w.Error("a new chat was not fresh")
	}
	w.prints(in(name, `ps -ewwo args | grep -c 'chat-s3cre[t]' || true`), "0\n")
	w.wantNowhere("chat-s3cret")
}

func loginLines(w *world) {
	w.prints(line("for i in 1 2; do echo $((i*2)); done > f; cat f*"), "2\n4\n")
	w.prints(events.Action{Line: "exec 9>lock; tr a b", Stdin: []byte("a\n")}, "b\n")
	w.want(w.do(line(`printf 'a\377b\000c\036'; exit 4`)), events.Exited, 4, "a\uFFFDb\uFFFDc\uFFFD")
	w.want(w.do(line("kill -9 $$")), events.Signalled, 137, "")
	long := w.do(line("seq 200000; echo LAST; exit 2"))
	if long.ExitStatus() != 2 || !strings.HasPrefix(long.Stdout, "1\n2\n") || !strings.HasSuffix(long.Stdout, "200000\nLAST\n") {
		w.Errorf("long output ended as %s with %.50q", long.Status, long.Stdout)
	}
	chatState(w, "login")
}

func judgedLines(w *world) {
	w.prints(chat(`export V='a $(b)'; printenv V | cat`), "a $(b)\n")
	w.prints(chat(`printenv V 2>&1; cat <<< "$V"`), "a $(b)\na $(b)\n")
	w.holds(w.do(line("printenv SHELL")).Stdout, "sh\n")
	if missing := w.want(w.do(line("nosuch")), events.Exited, 127, ""); missing.Cost != 0 {
		w.Error("a program that is not installed was charged for")
	}
	w.refuses(line("echo a && touch m"), events.CodeNotAllowed)
}

// escapee starts a process that leaves its session, ignores TERM and keeps no stream, and notes its id.
const escapee = `(trap '' TERM; setsid sleep 60 </dev/null >/dev/null 2>&1 & echo $! >>pids); `

func stopping(w *world) {
	began := time.Now()
	left := w.prints(line("sleep 60 & echo $! >>pids; "+escapee+"echo up"), "up\n")
	w.holds(strings.Join(left.Notes, "\n"), "stopped what the command left running")
	if time.Since(began) > 20*time.Second {
		w.Error("it waited for what was left running")
	}
	w.awaitGone("pids")

	w.want(w.do(events.Action{Line: escapee + "echo step1; sleep 60 & echo $! >>pids; wait", Timeout: 1500}), events.TimedOut, 124, "step1\n")
	w.awaitGone("pids")

	call := w.agent.Start(client.Request{ID: "stop", Action: line(escapee + "echo $$ >>pids; echo >ready; sleep 60")})
	w.awaitFile("ready")
	_, err := w.agent.CancelJob(w.Context(), deviceName, "stop")
	w.check(err)
	result, err := call.Wait(w.Context())
	w.check(err)
	w.want(result, events.Cancelled, 130, "")
	w.awaitGone("pids")
}

const awaitGo = "until test -e go; do sleep 0.05; done; "

func jobs(w *world) {
	started := w.want(w.do(job("echo one; echo >ready; "+awaitGo+"echo two; echo note >/dev/stderr; exit 5")), events.Running, 0, "")
	w.eventually("its output shows", func() bool { return strings.Contains(w.operate("job", "output", deviceName, started.ID), "one") })
	w.write(w.path("go"), "")
	w.holds(w.want(w.wait(started.ID), events.Exited, 5, "one\ntwo\n").Stderr, "note\n")

	w.want(w.wait(w.do(events.Action{Argv: []string{"cat"}, Stdin: []byte("it's\n"), Async: true}).ID), events.Exited, 0, "it's\n")
	if long := w.wait(w.do(job("seq 1500000")).ID); !strings.HasSuffix(long.Stdout, "1499999\n1500000\n") {
		w.Errorf("a long job ended as %s %q", long.Status, long.Notes)
	}

	started = w.do(job("echo so far; " + escapee + "sleep 60"))
	w.awaitFile("pids")
	cancelled, err := w.agent.CancelJob(w.Context(), deviceName, started.ID)
	w.check(err)
	w.want(cancelled, events.Cancelled, 130, "so far\n")
	w.awaitGone("pids")
}

func fileTools(w *world) {
	name := w.path("new/deep/f")
	written := w.do(file(events.FileOp{Verb: events.FileWrite, Path: name, Content: "k=1\r\nj=2\r\n"}))
	w.want(written, events.Exited, 0, "")
	w.check(os.Chmod(name, 0o750))
	w.holds(w.do(file(events.FileOp{Verb: events.FileEdit, Path: name, OldText: "k=1\nj=2", NewText: "k=3\nj=4"})).Stdout, "+k=3")
	if info, err := os.Stat(name); err != nil || info.Mode() != 0o750 || w.read("new/deep/f") != "k=3\r\nj=4\r\n" {
		w.Errorf("the edit left %q with %v", w.read("new/deep/f"), info)
	}
	w.holds(w.do(file(events.FileOp{Verb: events.FileWrite, Path: name, Content: "x", Hash: written.File.Hash})).Stderr, "it has changed")
	w.prints(file(events.FileOp{Verb: events.FileRead, Path: name, Offset: 2}), "j=4\n")

	w.check(os.Link(name, w.path("twin")))
	w.prints(file(events.FileOp{Verb: events.FileWrite, Path: name, Content: "both"}), "")
	if w.read("twin") != "both" {
		w.Error("a write cut a hard link")
	}
	w.check(os.Symlink("f", w.path("new/deep/l")))
	w.check(syscall.Mkfifo(w.path("new/deep/p"), 0o600))
	w.prints(file(events.FileOp{Verb: events.FileList, Path: w.path("new/deep")}), "file\t4\tf\nlink\t-\tl -> f\nfifo\t-\tp\n")
	w.prints(file(events.FileOp{Verb: events.FileRead, Path: w.path("new/deep/l")}), "both")
	w.holds(w.do(file(events.FileOp{Verb: events.FileRead, Path: w.path("new/deep/p")})).Stderr, "not a regular file")
	w.holds(w.do(file(events.FileOp{Verb: events.FileRead, Path: w.path("none")})).Stderr, "no such file")
	w.holds(w.do(file(events.FileOp{Verb: events.FileDelete, Path: w.path("new")})).Stderr, "never a tree")
	w.prints(file(events.FileOp{Verb: events.FileDelete, Path: w.path("new/deep/l")}), "")
	w.prints(file(events.FileOp{Verb: events.FileList, Path: w.path("new/deep"), Limit: 2}), "file\t4\tf\nfifo\t-\tp\n")

	w.write(w.path("count"), "end\n")
	var calls []*client.Call
	for range 6 {
		calls = append(calls, w.agent.Start(client.Request{Action: file(events.FileOp{Verb: events.FileEdit, Path: w.path("count"), OldText: "end", NewText: "xend"})}))
	}
	for _, call := range calls {
		_, err := call.Wait(w.Context())
		w.check(err)
	}
	if got := w.read("count"); got != "xxxxxxend\n" {
		w.Errorf("six edits at once left %q", got)
	}
}

func roots(w *world) {
	outside := w.TempDir()
	w.write(outside+"/secret", "s")
	for name, target := range map[string]string{"folder": outside, "file": outside + "/secret", "dangling": outside + "/new", "up": "../" + outside[strings.LastIndexByte(outside, '/')+1:]} {
		w.check(os.Symlink(target, w.path(name)))
	}
	for _, op := range []events.FileOp{
		{Verb: events.FileRead, Path: w.path("file")}, {Verb: events.FileRead, Path: w.path("up/secret")}, {Verb: events.FileList, Path: w.path("folder")},
		{Verb: events.FileWrite, Path: w.path("dangling")}, {Verb: events.FileWrite, Path: w.path("folder/a/b")}, {Verb: events.FileDelete, Path: w.path("folder/secret")},
		{Verb: events.FileWrite, Path: w.path(".ssh/authorized_keys")},
	} {
		w.refuses(file(op), events.CodePath)
	}
	if left, _ := os.ReadDir(outside); len(left) != 1 {
		w.Errorf("outside the root there is now %v", left)
	}

	w.setPolicy(fmt.Sprintf("files: {read: [%q]}\nallowed_commands: [{argv: [cat], operands: [{path: read}]}]\n", w.work))
	w.prints(argv("cat", w.write(w.path("plain"), "p")), "p")
	w.refuses(argv("cat", w.path("file")), events.CodePath)
	w.refuses(argv("cat", w.path("dangling")), events.CodePath)

	// The host is this machine and this user, so qalsh's home is on it.
	w.setPolicy("files: {write: [/]}\n")
	if maps := w.do(file(events.FileOp{Verb: events.FileRead, Path: "/proc/self/smaps"})); maps.File == nil || maps.File.Size < 8<<10 {
		w.Errorf("a kernel file of several pages was read as %+v", maps.File)
	}
	w.check(os.Symlink(w.home.Dir, w.path("home")))
	for _, path := range []string{w.home.Dir + "/devices/box/key", w.path("home/devices/box/key"), "/proc/self/root" + w.home.Dir + "/devices/box/key", "/proc/self/environ"} {
		w.refuses(file(events.FileOp{Verb: events.FileRead, Path: path}), events.CodePath)
	}
	w.refuses(file(events.FileOp{Verb: events.FileWrite, Path: w.path("home/devices/box.yaml")}), events.CodePath)
}

func copies(w *world) {
	content := noise(3<<20 + 17)
	w.check(os.WriteFile(w.path("source"), content, 0o700))
	w.check(os.Mkdir(w.path("into"), 0o700))
	for range 2 { // to a new file, then over it
		w.operate("cp", w.path("source"), deviceName+":"+w.path("into"))
	}
	w.operate("cp", deviceName+":"+w.path("into/source"), w.path("back"))
	if !bytes.Equal([]byte(w.read("back")), content) {
		w.Error("the copy differs")
	}
	left, _ := os.ReadDir(w.path("into"))
	if info, err := os.Stat(w.path("into/source")); err != nil || info.Mode() != 0o700 || len(left) != 1 {
		w.Errorf("the upload left %v, with %v", left, info)
	}

	stuck, release := io.Pipe()
	defer release.Close()
	go func() {
		upload := file(events.FileOp{Verb: events.FileUpload, Path: w.path("into/half"), Size: 2 << 20})
		_, _ = w.agent.Upload(w.Context(), client.Request{ID: "half", Action: upload}, stuck, nil)
	}()
	_, err := release.Write(content[:1<<20])
	w.check(err)
	cancelled, err := w.agent.CancelJob(w.Context(), deviceName, "half")
	w.check(err)
	if left, _ = os.ReadDir(w.path("into")); cancelled.Status != events.Cancelled || len(left) != 1 {
		w.Errorf("a cancelled upload was %s, and left %v", cancelled.Status, left)
	}
}
