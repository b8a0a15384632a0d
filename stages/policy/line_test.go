package policy

import (
	"slices"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/runner/shell"
)

func TestAListAdmitsExactlyThatList(t *testing.T) {
	p := load(t, `allow_commands:
  - {pattern: "cd /srv/app && git pull", cost_cents: 3, max_runtime_s: 600}
  - "cd /srv/app && ./deploy.sh *"
  - "ps aux | grep *"`)
	try(t, p, `
		+ cd /srv/app&&git  "pull"
		+ cd /srv/app && ./deploy.sh now
		+ ps aux | grep $X
		- git pull
		- cd /srv/app
		- cd /srv/app; git pull
		- cd /srv/app && git pull && git pull
		- cd $X && git pull
		- cd /srv/app && git $X
		- cd /srv/app && git pull < /srv/app/.env
		- cd /srv/app && ./deploy.sh *
		- ps aux | grep a | sh
		- grep a`)
	v := admitted(t, p, sh("cd /srv/app && git pull"))
	if v.Price != (events.Price{Flat: 3, Limit: 600_000}) || v.Scope.Admits("/srv/app", false) != nil || p.Scope("worker").Admits("/srv/app", false) == nil {
		t.Errorf("%+v", v)
	}
	if r := step(t, p, "cd /srv/app && git pull", 1, "/srv/app", "git", "pull"); r != nil {
		t.Error(r)
	}
	if step(t, p, "cd /srv/app && ./deploy.sh", 1, "/tmp", "./deploy.sh") == nil {
		t.Error("the script ran in another folder")
	}
}

func TestWordsThatNeedExpanding(t *testing.T) {
	p := load(t, `
workdir: /srv/app
files: {read: [/srv]}
allowed_commands:
  - {argv: [ls], flags: [-l], operands: ["a*"]}
  - {argv: [systemctl, status, nginx], exact: true}
  - {argv: [systemctl, restart, nginx], exact: true, approval_mode: manual, cost_cents: 5}
  - [./run]
allow_commands: ["rm *", "tail * /var/log/x", "nice sleep *", {pattern: "sleep 9*", cost_cents: 9}]
deny_commands: ["rm -rf *"]`)
	try(t, p, `
		+ ls $X -l a1
		- ls -R $X
		- ls $X b
		+ systemctl $X
		- systemctl stop $X
		- systemctl $X apache
		+ rm $X /
		- rm -rf $X
		+ tail $X
		- tail $X /etc/shadow
		+ cd $X; ./run`)
	if v := admitted(t, p, sh("systemctl $X nginx")); !v.Manual || v.Price.Flat != 5 {
		t.Errorf("the verdict must cover every rule that could match: %+v", v)
	}
	for _, c := range []struct {
		line, dir string
		words     []string
		part      string // "" if it may run
	}{
		{"ls $X -l", "/srv", []string{"ls", "a1", "a2", "-l"}, ""},
		{"ls $X -l", "/srv", []string{"ls", "-l"}, ""},
		{"ls $X -l", "/srv", []string{"ls", "a1", "hunter2", "-l"}, "`$X`, once expanded"},
		{"ls $X $Y", "/srv", []string{"ls", "-hunter2"}, "one of its words"},
		{"ls $X", "/srv", []string{"ls", "a;hunter2"}, "control character"},
		{"rm $X", "/srv", []string{"rm", "-rf", "hunter2"}, "`rm -rf *`"},
		{"rm $X", "/srv", []string{"rm", "a\x00hunter2"}, "NUL"},
		{"rm $X", "/srv", []string{"ls"}, "another program"},
		{"nice sleep $X", "/srv", []string{"nice", "sleep", "9"}, "costs more"},
		{"./run", "/srv/hunter2", []string{"./run"}, "only in /srv/app"},
	} {
		r := step(t, p, c.line, 0, c.dir, c.words...)
		if (r == nil) != (c.part == "") || r != nil && (!strings.Contains(r.Message, c.part) || strings.Contains(r.Message, "hunter2")) {
			t.Errorf("%s as %q: %v", c.line, c.words, r)
		}
	}
	for _, index := range []int{-1, 0, 2} {
		if step(t, p, "true; ls", index, "/srv", "true") == nil {
			t.Errorf("step %d is not an external command of the line", index)
		}
	}
}

func TestVariables(t *testing.T) {
	date := "allow_commands: ['date *']\n"
	p := load(t, date+"allow_env: [TZ, 'APP_*']")
	try(t, p, "+ TZ=UTC date +%Z\n+ export APP_A=1; APP_B=2; unset APP_A OTHER\n- LANG=C date\n- export A\n- A=1\n- unset PATH")
	if r := refused(t, p, sh("PATH=/hunter2 date"), events.CodeVariable, "PATH", "TZ, APP_*"); strings.Contains(r.Message, "hunter2") {
		t.Error(r)
	}
	if got := p.KeepEnv("worker", []string{"TZ=UTC", "LD_PRELOAD=x", "APP_A=b=c"}); !slices.Equal(got, []string{"TZ=UTC", "APP_A=b=c"}) {
		t.Error(got)
	}
	try(t, load(t, date), "+ TZ=UTC LC_ALL=C NO_COLOR=1 DEBIAN_FRONTEND=x date\n- A=1 date")
	try(t, load(t, date+"allow_env: []"), "- TZ=UTC date")
	try(t, load(t, date+"allow_env: [PATH]"), "+ PATH=/a date")
	wild := load(t, date+"allow_env: ['*', 'LD_*']")
	admitted(t, wild, sh("ANY=1 date"))
	for _, name := range strings.Fields("PATH LD_PRELOAD BASH_ENV ENV IFS HOME PYTHONPATH NODE_OPTIONS GIT_SSH_COMMAND PAGER POSIXLY_CORRECT") {
		if refused(t, wild, sh(name+"=x date"), "", name); len(wild.KeepEnv("worker", []string{name + "=x"})) > 0 {
			t.Errorf("a wildcard admits %s", name)
		}
	}
	refused(t, wild, sh("PATH=x date"), events.CodeVariable, "no wildcard")
	all := "sandbox: off\nallow_commands: ['*']\n"
	try(t, load(t, all), "+ PATH=/a LD_PRELOAD=b date")
	try(t, load(t, all+"allow_env: [TZ]"), "- A=1 date")
}

func TestFilesInLines(t *testing.T) {
	t.Setenv("HOME", "/home/u")
	source := "workdir: /opt/w\nallow_commands: ['ls *']\nfiles: {read: [/var/log, ~/notes], write: [/srv]}\n"
	try(t, load(t, source), `
		+ ls < /var/log/a > /srv/a 2>> /srv/b
		+ ls > $X
		+ cd /srv && ls * > a
		+ ls /var/log/*/a ~/notes/* '/etc/*'
		+ cd /var/log; cd /opt/w; cd ~/notes
		- ls > /var/log/a
		- ls > a
		- ls > ~/notes/a
		- ls < /var/log/../../etc/shadow
		- ls > /srv/qalsh/key
		- ls > /srv/.ssh/authorized_keys
		- cd /srv; cd ..
		- cd
		- cd /var/log; ls > a
		- ls *
		- ls /var/l*/a
		- ls ~/*`)
	readOnly := load(t, source+"read_only: true")
	admitted(t, readOnly, sh("ls /nowhere 2>/dev/null || true"))
	refused(t, readOnly, sh("ls > /srv/a"), events.CodeReadOnly)
	refused(t, readOnly, sh("ls; : > $X"), events.CodeReadOnly)
	refused(t, load(t, "allow_commands: ['ls *']"), sh("ls < $X"), events.CodePath)
	if c := readOnly.Confinement(); c.Write != nil || !slices.Contains(c.Read, "/srv") {
		t.Errorf("%+v", c)
	}
}

func TestShellModes(t *testing.T) {
	const star = "sandbox: off\nshell: login\nallow_commands: ['*']\n"
	for source, want := range map[string]shell.Mode{
		star:                       shell.LoginRaw,
		star + "read_only: true":   shell.LoginJudged,
		star + "allow_env: [TZ]":   shell.LoginJudged,
		"allow_commands: ['ls *']": shell.Checked,
		star + "callers: {worker: {read_only: true}}":                                           shell.LoginJudged,
		"sandbox: off\nshell: login\nallow_commands: ['ls *', {pattern: '*', callers: [boss]}]": shell.LoginJudged,
	} {
		p := load(t, source)
		if got := admitted(t, p, sh("ls")).Mode; got != want {
			t.Errorf("%s: mode %d", source, got)
		}
		if _, _, r := judge(p, "worker", sh("ls $(id)")); (r == nil) != (want == shell.LoginRaw) {
			t.Errorf("%s: %v", source, r)
		}
		if want != shell.LoginRaw && step(t, p, "ls $X", 0, "/", "ls", "a") != nil {
			t.Errorf("%s: the step was refused", source)
		}
	}
	off := load(t, "shell: off\nallow_commands: ['ls *']")
	if got := admitted(t, off, sh(`ls 'a b' c`)).Argv; !slices.Equal(got, []string{"ls", "a b", "c"}) {
		t.Error(got)
	}
	try(t, off, "- ls; ls\n- ls $X\n- ls *\n- ls 2>&1\n- TZ=UTC ls\n- ls 'a;b'\n- pwd")
}
